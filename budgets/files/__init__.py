"""Tables, workbooks and numbers as people save and type them."""
