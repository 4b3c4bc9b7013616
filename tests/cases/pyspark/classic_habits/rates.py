RATES = {"EUR": 1.1, "GBP": 1.3}


def in_dollars(amount, currency):
    return round(amount * RATES.get(currency, 1.0), 2)
