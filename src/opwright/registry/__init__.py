"""What an operator, a schema, a backend and a fusion are. Names no operator."""
