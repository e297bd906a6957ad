"""The one state machine. No I/O, clock or thread."""
