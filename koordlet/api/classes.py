"""Koordinator's QoS and priority classes."""

from enum import StrEnum


class Qos(StrEnum):
    LSE = "LSE"
    LSR = "LSR"
    LS = "LS"
    BE = "BE"
    SYSTEM = "SYSTEM"

    @property
    def settings_key(self) -> str:
        """Return the class's key in resourceQOSStrategy."""
        return "lsrClass" if self is Qos.LSE else f"{self.lower()}Class"


class KubeQos(StrEnum):
    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"

    @property
    def default_qos(self) -> Qos:
        return {KubeQos.GUARANTEED: Qos.LSR, KubeQos.BURSTABLE: Qos.LS}.get(self, Qos.BE)


class Priority(StrEnum):
    PROD = "koord-prod"
    MID = "koord-mid"
    BATCH = "koord-batch"
    FREE = "koord-free"

    @classmethod
    def of_value(cls, priority: int) -> "Priority | None":
        return {9: cls.PROD, 7: cls.MID, 5: cls.BATCH, 3: cls.FREE}.get(priority // 1000)

    @property
    def default_value(self) -> int:
        """Return the priority that a pod of this class has if its own is 0."""
        return {Priority.PROD: 9500, Priority.MID: 7500, Priority.BATCH: 5500}.get(self, 3500)
