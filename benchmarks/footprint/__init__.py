"""The agent's CPU, memory, traffic and speed on a full node, alone or against Koordinator's Go koordlet."""
