"""What a transaction makes of statements that MariaDB would not run."""

from types import SimpleNamespace

import pytest

from cacheaside._transactions import Transaction


@pytest.mark.parametrize(
    ("sql", "changed"),
    [
        ("select 1; update t set v = 9", True),
        ("select 1; truncate t", True),
        ("set x = 1; copy t from stdin", True),
        ("select * into u from t", True),
        ("select 1; select 2;\n", False),
        ("select string_agg(v, ';') from t for update", False),
    ],
)
def test_any_statement_of_several_may_write(sql, changed):
    transaction = Transaction()
    transaction.executing(sql)
    assert transaction.changed == changed


@pytest.mark.parametrize(("status", "rollbacks"), [(2, 0), (3, 1)])
def test_a_commit_that_psycopg_knows_to_be_aborted_is_a_rollback(status, rollbacks):
    transaction = Transaction()
    transaction.executing("copy t from stdin")
    transaction.committing(SimpleNamespace(info=SimpleNamespace(transaction_status=status)))
    transaction.end(committed=True)
    assert transaction.rollbacks == rollbacks
