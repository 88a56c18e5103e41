import java.math.BigDecimal;
import java.net.URI;
import java.sql.*;
import java.util.*;

/** PostgreSQL's JDBC driver: batches, a fetch size, savepoints and metadata. */
class Jdbc {
    static {
        // The driver adds the zone's offset to every date and time that it sends.
        TimeZone.setDefault(TimeZone.getTimeZone("Asia/Kolkata"));
    }

    static final int ROWS = 1000;
    static final Timestamp PLACED = Timestamp.valueOf("2024-02-29 12:34:56.789");
    static final java.sql.Date DUE = java.sql.Date.valueOf("2024-03-01");

    public static void main(String[] arguments) throws SQLException {
        URI uri = URI.create(arguments[0]);
        String[] login = uri.getUserInfo().split(":");
        String url = "jdbc:postgresql://" + uri.getHost() + ":" + uri.getPort() + uri.getPath();
        for (String options : List.of("", "?reWriteBatchedInserts=true&prepareThreshold=-1")) {
            try (Connection connection = DriverManager.getConnection(url + options, login[0], login[1])) {
                connection.createStatement().execute("CREATE TABLE orders"
                    + " (id INTEGER PRIMARY KEY, total DECIMAL(9,2), note VARCHAR(9), placed TIMESTAMP, due DATE)");
                connection.setAutoCommit(false);
                write(connection);
                read(connection);
                describe(connection.getMetaData());
                connection.createStatement().execute("DROP TABLE orders");
                connection.commit();
            }
        }
        System.out.println("passed");
    }

    static void write(Connection connection) throws SQLException {
        PreparedStatement insert = connection.prepareStatement("INSERT INTO orders VALUES (?, ?, ?, ?, ?)");
        for (int id = 0; id < ROWS; id++) {
            insert.setInt(1, id);
            insert.setBigDecimal(2, BigDecimal.valueOf(id, 2));
            insert.setString(3, id % 2 == 0 ? null : "odd");
            insert.setTimestamp(4, PLACED);
            insert.setDate(5, DUE);
            insert.addBatch();
        }
        expect(ROWS, insert.executeBatch().length);
        Savepoint savepoint = connection.setSavepoint();
        expect(ROWS, connection.createStatement().executeUpdate("DELETE FROM orders"));
        connection.rollback(savepoint);
        connection.commit();
    }

    static void read(Connection connection) throws SQLException {
        PreparedStatement select = connection.prepareStatement("SELECT * FROM orders WHERE id >= ? ORDER BY id");
        select.setInt(1, 0);
        select.setFetchSize(64);
        ResultSet rows = select.executeQuery();
        int id = 0;
        for (; rows.next(); id++) {
            expect(List.of(id, BigDecimal.valueOf(id, 2), PLACED, DUE),
                List.of(rows.getInt(1), rows.getBigDecimal(2), rows.getTimestamp(4), rows.getDate(5)));
        }
        expect(ROWS, id);
        expect("numeric", rows.getMetaData().getColumnTypeName(2));
        select = connection.prepareStatement("SELECT id FROM orders WHERE id = ANY(?) ORDER BY id");
        select.setArray(1, connection.createArrayOf("integer", new Integer[] {5, -1, 2}));
        expect(List.of("2", "5"), column(select.executeQuery(), "id"));
    }

    static void describe(DatabaseMetaData metadata) throws SQLException {
        String[] tables = {"TABLE"};
        expect(List.of("orders"), column(metadata.getTables(null, null, "orders", tables), "TABLE_NAME"));
        expect(List.of("int4", "numeric", "varchar", "timestamp", "date"),
            column(metadata.getColumns(null, null, "orders", "%"), "TYPE_NAME"));
        expect(List.of("id"), column(metadata.getPrimaryKeys(null, null, "orders"), "COLUMN_NAME"));
    }

    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) {
            values.add(rows.getString(name));
        }
        return values;
    }

    static void expect(Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }
}
