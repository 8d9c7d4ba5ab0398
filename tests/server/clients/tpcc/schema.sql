-- :warehouses, :items and :customers (in each district) give the size. Each customer has one order
-- of ten lines, and the last third of the orders are undelivered.
CREATE TABLE item (id int PRIMARY KEY, name varchar(24), price numeric(5, 2), data varchar(50));
CREATE TABLE warehouse (id smallint PRIMARY KEY, address char(80), tax numeric(4, 2), ytd numeric(12, 2));
CREATE TABLE district (
    w smallint, id smallint, address char(80), tax numeric(4, 2), ytd numeric(12, 2), next_order int,
    PRIMARY KEY (w, id));
CREATE TABLE customer (
    w smallint, d smallint, id int, first varchar(16), last varchar(16), discount numeric(4, 2),
    balance numeric(12, 2), payments int, deliveries int, data text, PRIMARY KEY (w, d, id));
CREATE TABLE history (w smallint, d smallint, customer int, paid timestamp, amount numeric(6, 2));
CREATE TABLE orders (
    w smallint, d smallint, id int, customer int, entered timestamp, carrier smallint, PRIMARY KEY (w, d, id));
CREATE TABLE new_order (w smallint, d smallint, id int, PRIMARY KEY (w, d, id));
CREATE TABLE order_line (
    w smallint, d smallint, o int, line smallint, item int, delivered timestamp, amount numeric(7, 2),
    info char(24), PRIMARY KEY (w, d, o, line));
CREATE TABLE stock (
    w smallint, item int, quantity smallint CHECK (quantity >= 0), info char(24), data char(260),
    PRIMARY KEY (w, item));

INSERT INTO item SELECT n, 'item ' || n, 1 + n % 100, md5(n::text) FROM generate_series(1, :items) AS n;
INSERT INTO warehouse SELECT n, '', 0.1, 0 FROM generate_series(1, :warehouses) AS n;
INSERT INTO district SELECT id, n, '', 0.1, 0, :customers + 1 FROM warehouse, generate_series(1, 10) AS n ORDER BY 1, 2;
INSERT INTO customer
SELECT w, id, n, left(md5(n::text), 16), 'name ' || n / 3, 0.2, 0, 0, 0, repeat('.', 500)
FROM district, generate_series(1, :customers) AS n ORDER BY 1, 2, 3;
INSERT INTO orders SELECT w, d, id, id, now(), CASE WHEN id * 3 <= :customers * 2 THEN 1 END FROM customer;
INSERT INTO new_order SELECT w, d, id FROM orders WHERE carrier IS NULL;
INSERT INTO order_line
SELECT w, d, id, n, 1 + (id * 7919 + d * 104729 + n * 31) % :items, CASE WHEN carrier IS NOT NULL THEN entered END, 0, ''
FROM orders, generate_series(1, 10) AS n ORDER BY 1, 2, 3, 4;
INSERT INTO stock SELECT warehouse.id, item.id, 10 + item.id % 91, '', '' FROM warehouse, item ORDER BY 1, 2;

CREATE INDEX ON customer (w, d, last, first);
CREATE INDEX ON orders (w, d, customer, id);
CREATE INDEX ON order_line (w, item);
CREATE INDEX ON history (w, d, customer);
ALTER TABLE district ADD FOREIGN KEY (w) REFERENCES warehouse;
ALTER TABLE customer ADD FOREIGN KEY (w, d) REFERENCES district;
ALTER TABLE history ADD FOREIGN KEY (w, d, customer) REFERENCES customer, ADD FOREIGN KEY (w, d) REFERENCES district;
ALTER TABLE orders ADD FOREIGN KEY (w, d, customer) REFERENCES customer;
ALTER TABLE new_order ADD FOREIGN KEY (w, d, id) REFERENCES orders;
ALTER TABLE order_line ADD FOREIGN KEY (w, d, o) REFERENCES orders, ADD FOREIGN KEY (w, item) REFERENCES stock;
ALTER TABLE stock ADD FOREIGN KEY (w) REFERENCES warehouse, ADD FOREIGN KEY (item) REFERENCES item;
ANALYZE;
