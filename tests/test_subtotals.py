"""Sums of a few groups, which are added up a batch at a time."""

import decimal


def test_sums_of_few_groups_are_exact(embedded):
    # The last two sums are kept in 256 bits, and the last one's values need over 96.
    amounts = ["a", "a * (1 - b)", "a * (1 - b) * (b + 1)", "a * a * a * b", f"a * {10**25}"]
    rows = "SELECT id % 3 AS k, CAST(id * 7 - 99999 AS DECIMAL(10, 0)) AS a, CAST(id % 9 / 100 AS DECIMAL(4, 2)) AS b"
    sums = ", ".join(f"sum({amount})" for amount in amounts)
    found = embedded.rows(f"SELECT k, count(a), {sums} FROM ({rows} FROM range(60000)) GROUP BY k ORDER BY k")
    with decimal.localcontext(prec=60):
        for k, row in enumerate(found):
            values = [(decimal.Decimal(n * 7 - 99999), decimal.Decimal(n % 9) / 100) for n in range(k, 60000, 3)]
            each = [(a, a * (1 - b), a * (1 - b) * (b + 1), a * a * a * b, a * 10**25) for a, b in values]
            assert row == (k, 20000, *map(sum, zip(*each, strict=True)))
    assert len(found) == 3
