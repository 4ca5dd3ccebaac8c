"""Late labels: which rows to ask for, joining them to their rows, and the audit."""
