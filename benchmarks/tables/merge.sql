MERGE INTO delta.`${target}` t
USING (SELECT * FROM parquet.`${tables}/updates`) s
ON t.date_id = s.date_id AND t.event_id = s.event_id
WHEN MATCHED THEN UPDATE SET *
WHEN NOT MATCHED THEN INSERT *
