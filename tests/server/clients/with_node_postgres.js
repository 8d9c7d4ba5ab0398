// node-postgres: parameters, named statements, fetching a few rows at a time and errors.
const assert = require('node:assert/strict');
const { Client } = require('pg');

async function main() {
  const [db, admin] = [new Client(), new Client()];
  await Promise.all([db.connect(), admin.connect()]);
  await db.query(`CREATE TABLE t (id int PRIMARY KEY, ok boolean, f float8, n numeric, s text,
                                  y bytea, tz timestamptz, nothing int)`);

  const values = [true, 0.1, '-12.50', 'é'.repeat(200), Buffer.from([0, 255]), new Date(1e12 + 1), null];
  const insert = { name: 'insert', text: 'INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8)' };
  await db.query('BEGIN');
  for (let id = 0; id < 1000; id++) {
    await db.query({ ...insert, values: [id, ...values] });
  }
  const batch = await db.query('COMMIT; SELECT count(*) FROM t');
  assert.deepEqual(batch[1].rows, [{ count: '1000' }]);

  await db.query('BEGIN');
  assert.equal((await db.query('DELETE FROM t WHERE id >= $1', [900])).rowCount, 100);
  for (const size of ['32MB', '256kB']) {
    const resized = await admin.query('SELECT pg_resize_shared_buffers($1) AS size', [size]);
    assert.deepEqual(resized.rows, [{ size }]);
  }
  const { rows } = await db.query({ text: 'SELECT * FROM t ORDER BY id', rows: 128, rowMode: 'array' });
  assert.deepEqual(rows, Array.from({ length: 900 }, (_, id) => [id, ...values]));

  await assert.rejects(db.query({ ...insert, values: [0, ...values] }), { code: '23505' });
  await assert.rejects(db.query('SELECT 1'), { code: '25P02' });
  await db.query('ROLLBACK');
  assert.deepEqual((await db.query('SELECT max(id) FROM t')).rows, [{ max: 999 }]);
  await Promise.all([db.end(), admin.end()]);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
