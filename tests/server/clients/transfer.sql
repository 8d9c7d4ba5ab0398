-- A pgbench script. The lower account is always updated first, so transfers cannot deadlock.
\set payer random(1, 2500)
\set payee random_zipfian(2501, 5000, 1.5)
SELECT abs(balance) % 100 + 1 AS amount FROM accounts WHERE id = :payer \gset
\startpipeline
BEGIN;
UPDATE accounts SET balance = balance - :amount WHERE id = :payer;
UPDATE accounts SET balance = balance + :amount WHERE id = :payee;
END;
\endpipeline
