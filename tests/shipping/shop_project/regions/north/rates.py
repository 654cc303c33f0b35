TAX = 0
