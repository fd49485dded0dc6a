"""The webhooks, which every replica serves: profiles, and quotas on reclaimed resources."""
