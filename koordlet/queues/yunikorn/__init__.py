"""YuniKorn's REST API, and what can be worked out from its answers."""
