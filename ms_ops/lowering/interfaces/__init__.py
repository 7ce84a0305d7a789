"""For each family of operators: the steps of its forms, as most devices do them."""
