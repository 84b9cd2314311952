"""Tables: from text files, workbooks and data frames to numbers."""
