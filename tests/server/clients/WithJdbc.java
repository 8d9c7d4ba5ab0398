import java.math.BigDecimal;
import java.sql.*;
import java.util.Objects;

/** JDBC: parameters, prepared statements, batches, fetching a few rows at a time and errors. */
public class WithJdbc {
    static final Object[] ROW = {
        true, 0.1, new BigDecimal("-12345.67800"), "\u00e9".repeat(200), new byte[] {0, -1},
        Date.valueOf("2024-02-29"), new Timestamp(1_700_000_000_123L), new Timestamp(-1000), null,
    };

    static void expect(Object actual, Object expected) {
        if (!Objects.deepEquals(actual, expected)) {
            throw new AssertionError(actual + " is not " + expected);
        }
    }

    static Object value(Connection db, String sql) throws SQLException {
        try (Statement statement = db.createStatement(); ResultSet rows = statement.executeQuery(sql)) {
            rows.next();
            return rows.getObject(1);
        }
    }

    static String failure(Connection db, String sql) {
        try (Statement statement = db.createStatement()) {
            statement.execute(sql);
            return null;
        } catch (SQLException error) {
            return error.getSQLState();
        }
    }

    public static void main(String[] args) throws SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/postgres?user=postgres";
        try (Connection db = DriverManager.getConnection(url); Connection admin = DriverManager.getConnection(url)) {
            expect(db.getTransactionIsolation(), Connection.TRANSACTION_READ_COMMITTED);
            expect(failure(db, "CREATE TABLE t (id serial PRIMARY KEY, ok boolean, f float8, n numeric,"
                + " s text, y bytea, d date, ts timestamp, tz timestamptz, nothing int)"), null);
            db.setAutoCommit(false);

            PreparedStatement insert = db.prepareStatement(
                "INSERT INTO t VALUES (DEFAULT, ?, ?, ?, ?, ?, ?, ?, ?, ?)", Statement.RETURN_GENERATED_KEYS);
            for (int n = 0; n < 1000; n++) {
                for (int i = 0; i < ROW.length; i++) {
                    insert.setObject(i + 1, ROW[i]);
                }
                insert.addBatch();
            }
            expect(insert.executeBatch().length, 1000);
            ResultSet keys = insert.getGeneratedKeys();
            keys.next();
            expect(keys.getInt("id"), 1);
            db.commit();

            // After five runs the driver names the statement and asks for binary results.
            PreparedStatement select = db.prepareStatement("SELECT * FROM t WHERE id = ?");
            for (long id = 1; id <= 10; id++) {
                select.setLong(1, id);
                ResultSet row = select.executeQuery();
                row.next();
                for (int i = 0; i < ROW.length; i++) {
                    expect(row.getObject(i + 2), ROW[i]);
                }
            }

            Statement scan = db.createStatement();
            scan.setFetchSize(100);
            ResultSet rows = scan.executeQuery("SELECT id FROM t ORDER BY id");
            int seen = 0;
            while (rows.next()) {
                expect(rows.getInt(1), ++seen);
                if (seen % 250 == 0) {
                    String size = seen % 500 == 0 ? "256kB" : "32MB";
                    expect(value(admin, "SELECT pg_resize_shared_buffers('" + size + "')"), size);
                }
            }
            expect(seen, 1000);

            expect(scan.executeUpdate("DELETE FROM t WHERE id > 1"), 999);
            expect(failure(db, "INSERT INTO t VALUES (1)"), "23505");
            expect(failure(db, "SELECT 1"), "25P02");
            db.rollback();
            expect(value(db, "SELECT count(*) FROM t"), 1000L);
        }
    }
}
