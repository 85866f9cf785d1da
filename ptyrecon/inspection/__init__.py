"""What a scan's file holds, and a first design for it."""
