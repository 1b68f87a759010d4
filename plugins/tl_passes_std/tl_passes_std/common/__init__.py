"""What the passes of several phases build with."""
