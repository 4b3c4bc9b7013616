CREATE TABLE orders (id int, customer text, amount numeric(10, 2), changed_at timestamptz);
INSERT INTO orders VALUES
    (1, 'Ada', 10, '2024-01-01 09:00+00'),
    (2, 'Lin', 7, '2024-01-01 10:00+00'),
    (1, 'Ada', 12, '2024-01-02 08:00+00');
