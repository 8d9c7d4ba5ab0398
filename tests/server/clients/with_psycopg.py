"""psycopg 3: parameters, prepared statements, batches, streaming, COPY and errors."""

from datetime import date, datetime, timezone
from decimal import Decimal

import psycopg

ROW = (True, 0.1, Decimal("-12345.67800"), "é" * 200, b"\0\xff", date(2024, 2, 29),
       datetime(2024, 1, 2, 3, 4, 5, 6), datetime(1969, 7, 20, 20, 17, tzinfo=timezone.utc), None)

with psycopg.connect() as db, psycopg.connect(autocommit=True) as admin:
    db.execute("""CREATE TABLE t (id int PRIMARY KEY, ok boolean, f float8, n numeric, s text,
                                  y bytea, d date, ts timestamp, tz timestamptz, nothing int)""")
    for style, ids in ("%s", range(500)), ("%b", range(500, 1000)):
        insert = f"INSERT INTO t VALUES ({', '.join([style] * 10)})"
        db.cursor().executemany(insert, [(i, *ROW) for i in ids])
    db.commit()

    # The driver prepares a statement once it has run it five times.
    for i in range(0, 1000, 50):
        for binary in False, True:
            assert db.execute("SELECT * FROM t WHERE id = %s", [i], binary=binary).fetchone() == (i, *ROW)

    rows = db.cursor().stream("SELECT id, repeat(s, 20) FROM t ORDER BY id")
    assert next(rows)[0] == 0
    for size in "32MB", "256kB":
        assert admin.execute("SELECT pg_resize_shared_buffers(%s)", [size]).fetchone() == (size,)
    assert [row[0] for row in rows] == list(range(1, 1000))

    with db.cursor().copy("COPY t (id, s) FROM STDIN") as copy:
        copy.write_row((-1, "tab\there"))
    with db.cursor().copy("COPY (SELECT s FROM t WHERE id < 0) TO STDOUT") as copy:
        assert list(copy.rows()) == [("tab\there",)]

    for sql, state in ("INSERT INTO t VALUES (0)", "23505"), ("SELECT 1", "25P02"):
        try:
            db.execute(sql)
            raise AssertionError(f"{sql} succeeded")
        except psycopg.Error as error:
            assert error.sqlstate == state, error
    db.rollback()
    assert db.execute("SELECT count(*), avg(id) FROM t").fetchone() == (1000, Decimal("499.5"))
