-- What the stored data directory has in its logs, a commit for each statement.
INSERT INTO shop.every_type (id, flag, wide, prose, born) VALUES (8, TRUE, 2.5, 'logged', '2024-01-05');
UPDATE shop.every_type SET money = 1.25 WHERE id = 3;
DELETE FROM shop.every_type WHERE id IN (4, 5);
ALTER TABLE shop.every_type ADD COLUMN added INTEGER DEFAULT 42;
ALTER TABLE shop.every_type DROP COLUMN gone;
DELETE FROM shop.long WHERE n = 301;
DELETE FROM shop.days WHERE opened BETWEEN DATE '2024-01-01' AND DATE '2024-01-31';
DELETE FROM shop.heap;
-- So many that their Row IDs are logged as a run.
DELETE FROM shop.many WHERE NOT kept;
INSERT INTO shop.heap SELECT id FROM shop.every_type;
DROP TABLE shop.dropped;
CREATE VIEW shop.recent AS SELECT n FROM shop.days WHERE opened > DATE '2024-06-01';
