"""The operators: for each family its checks, backward rules, functions and Cells."""
