CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, note TEXT, cents INTEGER);
WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 100000)
INSERT INTO orders
SELECT id, 'customer ' || (id * 7919 % 5003), printf('%.*c', id % 200, 'x'), id * 31 % 9973 FROM ids;
CREATE INDEX by_customer ON orders (customer, cents);
SELECT customer, sum(cents), length(group_concat(note)) FROM orders GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5;
SELECT count(DISTINCT upper(customer) || replace(note, 'xx', 'y')) FROM orders;
UPDATE orders SET note = json_object('id', id, 'note', note) WHERE id % 3 = 0;
SELECT sum(json_extract(note, '$.id')) FROM orders WHERE id % 3 = 0;
