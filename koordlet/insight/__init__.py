"""What `explain`, `doctor` and `top` show. Documents are built from an Inspection, and drawn apart from that."""
