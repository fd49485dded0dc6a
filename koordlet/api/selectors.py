"""Label selectors."""

from collections.abc import Mapping

from koordlet.api.objects import Wire


class Requirement(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    @property
    def valid(self) -> bool:
        operators = ("In", "NotIn") if self.values else ("Exists", "DoesNotExist")
        return bool(self.key) and self.operator in operators

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Wire, frozen=True):
    match_labels: Mapping[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def valid(self) -> bool:
        return all(requirement.valid for requirement in self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        """An empty selector matches everything, and an invalid one nothing."""
        return (
            self.valid
            and all(labels.get(key) == value for key, value in self.match_labels.items())
            and all(requirement.holds(labels) for requirement in self.match_expressions)
        )
