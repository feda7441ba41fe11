"""The Ops behind the fixed-size operations and the sliding windows."""
