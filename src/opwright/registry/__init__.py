"""What an operator, a schema and an implementation are. It names no operator."""
