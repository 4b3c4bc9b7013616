"""What recorded cases cannot show of `BEGIN ... END` blocks."""

import pytest


def test_a_loop_writes_a_table_and_reads_it(headrace):
    script = """
        CREATE TABLE t (n INT) USING parquet LOCATION 't';
        BEGIN
          DECLARE i = 0;
          DECLARE name = 't';
          WHILE (SELECT count(*) FROM t) < 3 DO
            SET i = i + 1; -- END WHILE;
            INSERT INTO IDENTIFIER(name) SELECT i;
          END WHILE;
        END;
        SELECT n FROM t ORDER BY n
    """
    assert headrace.rows(script) == [(1,), (2,), (3,)]


def test_each_statement_draws_its_own_random_values(headrace):
    assert headrace.rows("BEGIN DECLARE a = rand(); DECLARE b = rand(); SELECT a = b; END") == [(False,)]


def test_a_handler_does_not_catch_a_parse_error(embedded):
    block = "BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT 1; SELECT CAST(1 AS ARRAY); END"
    assert "INCOMPLETE_TYPE_DEFINITION" in embedded.error(block)


def test_a_syntax_error_stops_a_block_before_it_starts(embedded):
    message = embedded.error("BEGIN\n  INSERT OVERWRITE DIRECTORY 'out' USING parquet SELECT 1;\n  SELEC 2;\nEND")
    assert "line 3, column 3" in message
    assert not (embedded.cwd / "out").exists()


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ("BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT 1; SELECT reflect('a', 'b'); END", "`reflect`"),
        ("BEGIN DECLARE EXIT HANDLER FOR SQLSTATE '22012' SELECT 1; END", "SQLSTATE"),
        ("BEGIN DECLARE EXIT HANDLER FOR DIVIDE_BY_ZER SELECT 1; END", "Did you mean `DIVIDE_BY_ZERO`?"),
        (
            "BEGIN DECLARE EXIT HANDLER FOR INCOMPLETE_TYPE_DEFINITION.ARRAY SELECT 1;"
            " EXECUTE IMMEDIATE 'SELECT CAST(1 AS ARRAY)'; END",
            "Handle all of INCOMPLETE_TYPE_DEFINITION",
        ),
        ("BEGIN SELECT * FROM range(1000001); END", "1000000 rows"),
        ("BEGIN " * 51 + "END; " * 51, "50 levels"),
        ("BEGIN IF true THEN SELECT 1; END", "END IF"),
        (
            "BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT 1;"
            " BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION SELECT 1 / 0; SELECT 1 / 0; END; END",
            "handler's own error",
        ),
        ("BEGIN; SELECT 1", "`BEGIN`"),
    ],
)
def test_refusals_name_their_cause(embedded, block, cause):
    assert cause in embedded.error(block)
