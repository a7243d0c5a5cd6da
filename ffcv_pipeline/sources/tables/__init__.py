"""What the tabular formats share: delimited text, finding columns, and parsing a column of labels."""
