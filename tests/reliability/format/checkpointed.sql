-- What the stored data directory has in its manifests and run files.
CREATE DATABASE shop;
CREATE TABLE shop.every_type (
    id INTEGER NOT NULL, flag BOOLEAN, tiny BYTEINT, small SMALLINT, big BIGINT, single REAL, wide FLOAT,
    money DECIMAL(9,2), huge DECIMAL(38,0), fixed CHAR(4), name VARCHAR(20) NOT CASESPECIFIC, prose TEXT,
    raw BYTE(2), blob VARBYTE(8), born DATE, clock TIME(3), moment TIMESTAMP(6), instant TIMESTAMP(0) WITH TIME ZONE,
    gone INTEGER DEFAULT 7, CHECK (id > 0)
) UNIQUE PRIMARY INDEX (id);
INSERT INTO shop.every_type VALUES
    (1, TRUE, -128, -32768, -9223372036854775808, -1.5, -0.1, -9999999.99, -99999999999999999999999999999999999999,
     'a', 'Żółw', '', '\x00ff', '\x', '0001-01-01', '00:00:00', '0001-01-01 00:00:00', '1970-01-01 00:00:00+00', 1),
    (2, FALSE, 127, 32767, 9223372036854775807, 'Infinity', 1e300, 9999999.99, 99999999999999999999999999999999999999,
     'abcd', 'Ada', 'two words', '\x0102', '\x0102030405060708', '9999-12-31', '23:59:59.999',
     '9999-12-31 23:59:59.999999', '2024-02-29 12:00:00+02', 2);
INSERT INTO shop.every_type (id) VALUES (3), (4), (5), (6);
-- A scan makes the rows so far into pages. The next row stays as it is.
SELECT count(*) FROM shop.every_type;
INSERT INTO shop.every_type (id, name, huge) VALUES (7, 'in the tail', 12345678901234567890123456789);

-- One run file, on one AMP, with every encoding.
CREATE TABLE shop.long (k INTEGER, n INTEGER, price FLOAT, noise FLOAT, ratio REAL, kind TEXT, note TEXT) PRIMARY INDEX (k);
INSERT INTO shop.long
WITH RECURSIVE digits (d) AS (SELECT 0 UNION ALL SELECT d + 1 FROM digits WHERE d < 49),
    numbers AS (SELECT a.d * 50 + b.d AS n FROM digits a, digits b)
SELECT 1, n, CASE WHEN n = 77 THEN CAST('NaN' AS FLOAT) ELSE CAST(n AS FLOAT) / 100 END, sqrt(n), n / 8.0,
    CASE WHEN n % 5 > 0 THEN 'kind ' || CAST(n % 3 AS TEXT) END, CAST(n AS TEXT) || repeat('.', 100)
FROM numbers;
DELETE FROM shop.long WHERE n % 100 = 2;

CREATE TABLE shop.days (n INTEGER, opened DATE) PRIMARY INDEX (n)
    PARTITION BY RANGE_N (opened BETWEEN DATE '2024-01-01' AND DATE '2024-12-31' EACH INTERVAL '1' MONTH);
INSERT INTO shop.days VALUES (1, '2024-01-05'), (2, '2024-01-20'), (3, '2024-02-01'), (4, '2024-12-31');
CREATE TABLE shop.heap (n INTEGER) NO PRIMARY INDEX;
INSERT INTO shop.heap VALUES (1), (1), (2);
CREATE SET TABLE shop.codes (id INTEGER GENERATED ALWAYS AS IDENTITY, code VARCHAR(5)) PRIMARY INDEX (id) UNIQUE INDEX (code);
INSERT INTO shop.codes (code) VALUES ('A'), ('B');
CREATE TABLE shop.many (k INTEGER, kept BOOLEAN) PRIMARY INDEX (k);
INSERT INTO shop.many SELECT 0, n <= 3 FROM generate_series(1, 65600) AS g (n);
CREATE TABLE shop.dropped (n INTEGER);
COMMENT ON TABLE shop.codes IS 'short names';
CREATE USER clerk PASSWORD 'test-password';
GRANT SELECT ON shop.codes TO clerk
