//! A load of TPC-C's shape, as pgbench scripts: its nine tables with their foreign keys, and its
//! five transactions in their usual mix, under REPEATABLE READ. It is not the TPC's benchmark.

use std::path::Path;
use std::{fs, io};

pub struct Scale {
    pub warehouses: u32,
    pub items: u32,
    /// In each district.
    pub customers: u32,
}

const START: &str = r"\set w random(1, :warehouses)
\set d random(1, 10)
\set c random(1, :customers)
BEGIN ISOLATION LEVEL REPEATABLE READ;
";

const NEW_ORDER: &str = r"SELECT discount, last, tax FROM customer, warehouse
    WHERE warehouse.id = :w AND w = warehouse.id AND d = :d AND customer.id = :c;
SELECT next_order AS o, tax FROM district WHERE w = :w AND id = :d FOR UPDATE \gset
UPDATE district SET next_order = :o + 1 WHERE w = :w AND id = :d;
INSERT INTO orders VALUES (:w, :d, :o, :c, now(), NULL);
INSERT INTO new_order VALUES (:w, :d, :o);
";

const ORDER_LINE: &str = r"\set item random(1, :items)
SELECT price, name, data FROM item WHERE id = :item \gset
SELECT quantity, data, info FROM stock WHERE w = :w AND item = :item FOR UPDATE \gset
\set quantity CASE WHEN :quantity > 15 THEN :quantity - 5 ELSE :quantity + 86 END
UPDATE stock SET quantity = :quantity WHERE w = :w AND item = :item;
INSERT INTO order_line VALUES (:w, :d, :o, :n, :item, NULL, 5 * :price, 'info');
";

const PAYMENT: &str = r"\set amount random(1, 5000)
UPDATE warehouse SET ytd = ytd + :amount WHERE id = :w;
SELECT address FROM warehouse WHERE id = :w;
UPDATE district SET ytd = ytd + :amount WHERE w = :w AND id = :d;
SELECT address FROM district WHERE w = :w AND id = :d;
\if random(1, 100) <= 60
SELECT id AS c FROM customer WHERE w = :w AND d = :d AND last = 'name ' || :c / 3 ORDER BY first LIMIT 1 \gset
\endif
SELECT first, last, balance FROM customer WHERE w = :w AND d = :d AND id = :c FOR UPDATE;
UPDATE customer SET balance = balance - :amount, payments = payments + 1 WHERE w = :w AND d = :d AND id = :c;
INSERT INTO history VALUES (:w, :d, :c, now(), :amount);
";

const ORDER_STATUS: &str = r"SELECT first, last, balance FROM customer WHERE w = :w AND d = :d AND id = :c;
SELECT id AS o FROM orders WHERE w = :w AND d = :d AND customer = :c ORDER BY id DESC LIMIT 1 \gset
SELECT item, amount, delivered FROM order_line WHERE w = :w AND d = :d AND o = :o;
";

const DELIVERY: &str = r"\set o 0
SELECT id AS o FROM new_order WHERE w = :w AND d = :n ORDER BY id LIMIT 1 FOR UPDATE \aset
\if :o > 0
DELETE FROM new_order WHERE w = :w AND d = :n AND id = :o;
UPDATE orders SET carrier = :d WHERE w = :w AND d = :n AND id = :o RETURNING customer AS c \gset
UPDATE order_line SET delivered = now() WHERE w = :w AND d = :n AND o = :o;
SELECT sum(amount) AS total FROM order_line WHERE w = :w AND d = :n AND o = :o \gset
UPDATE customer SET balance = balance + :total, deliveries = deliveries + 1 WHERE w = :w AND d = :n AND id = :c;
\endif
";

const STOCK_LEVEL: &str = r"SELECT next_order AS o FROM district WHERE w = :w AND id = :d \gset
SELECT count(DISTINCT stock.item) FROM order_line, stock
    WHERE order_line.w = :w AND d = :d AND o >= :o - 20 AND o < :o
    AND stock.w = :w AND stock.item = order_line.item AND quantity < 15;
";

/// Each counts the rows that break one rule.
pub const INCONSISTENCIES: [&str; 6] = [
    "SELECT count(*) FROM warehouse WHERE ytd <> (SELECT sum(ytd) FROM district WHERE w = warehouse.id)",
    "SELECT count(*) FROM district t WHERE ytd <> (SELECT coalesce(sum(amount), 0) FROM history WHERE w = t.w AND d = t.id)",
    "SELECT count(*) FROM district t WHERE next_order - 1 <> (SELECT count(*) FROM orders WHERE w = t.w AND d = t.id)",
    "SELECT count(*) FROM orders t WHERE (carrier IS NULL) <> EXISTS (SELECT FROM new_order WHERE w = t.w AND d = t.d AND id = t.id)",
    "SELECT count(*) FROM orders t WHERE 10 <> (SELECT count(*) FROM order_line
        WHERE w = t.w AND d = t.d AND o = t.id AND (delivered IS NULL) = (carrier IS NULL))",
    "SELECT count(*) FROM warehouse t WHERE (SELECT sum(balance) FROM customer WHERE w = t.id) + ytd
        <> (SELECT sum(amount) FROM order_line WHERE w = t.id AND delivered IS NOT NULL)",
];

impl Scale {
    fn fill_in(&self, sql: &str) -> String {
        sql.replace(":warehouses", &self.warehouses.to_string())
            .replace(":items", &self.items.to_string())
            .replace(":customers", &self.customers.to_string())
    }

    /// Creates and fills the tables.
    pub fn schema(&self) -> String {
        self.fill_in(include_str!("schema.sql"))
    }

    /// Writes the scripts into `directory`, and returns the options with which pgbench runs them.
    /// A transaction that meets a serialization failure or a deadlock is tried again.
    pub fn pgbench_options(&self, directory: &Path) -> io::Result<Vec<String>> {
        let ten_times = |body| (1..=10).map(|n| format!("\\set n {n}\n{body}")).collect::<String>();
        let mut options = vec!["--max-tries=0".to_owned()];
        for (name, weight, body) in [
            ("new_order", 45, NEW_ORDER.to_owned() + &ten_times(ORDER_LINE)),
            ("payment", 43, PAYMENT.to_owned()),
            ("order_status", 4, ORDER_STATUS.to_owned()),
            ("delivery", 4, ten_times(DELIVERY)),
            ("stock_level", 4, STOCK_LEVEL.to_owned()),
        ] {
            let path = directory.join(format!("{name}.sql"));
            fs::write(&path, self.fill_in(&format!("{START}{body}COMMIT;\n")))?;
            options.push(format!("--file={}@{weight}", path.display()));
        }
        Ok(options)
    }
}
