SELECT
  id,
  CAST(h % 1000000 AS INT) AS i,
  if(h % 11 = 0, NULL, CAST(h % 1000 AS INT)) AS k,
  CAST(h % 7 + 1 AS INT) AS n,
  h % 100000000 / 1000D + 0.5D AS x,
  CAST(h % 1000000 / 100D AS DECIMAL(12, 2)) AS m,
  concat(element_at(array('Alpha', 'bravo', 'Charlie', 'delta'), CAST(h % 4 + 1 AS INT)), ' item-', h % 1000000, ' eu ') AS s,
  CAST(h % 1000000 AS STRING) AS digits,
  date_add(DATE '2015-01-01', CAST(h % 3650 AS INT)) AS d,
  timestamp_seconds(1420070400 + h % 315360000) AS t,
  CAST(date_add(DATE '2015-01-01', CAST(h % 3650 AS INT)) AS STRING) AS day_text,
  CAST(timestamp_seconds(1420070400 + h % 315360000) AS STRING) AS time_text,
  concat('{"a":', h % 1000, ',"b":"v', h % 97, '"}') AS doc,
  concat('a:', h % 1000, ',b:', h % 97) AS pairs,
  array(CAST(h % 10 AS INT), CAST(h % 13 AS INT), CAST(h % 7 AS INT), CAST(h % 5 AS INT)) AS a,
  array(CAST(h % 3 AS INT), CAST(h % 17 AS INT)) AS b,
  map('a', CAST(h % 10 AS INT), 'b', CAST(h % 13 AS INT)) AS kv
FROM (SELECT id, pmod(xxhash64(id), 1000000000000) AS h FROM range(${rows}))
