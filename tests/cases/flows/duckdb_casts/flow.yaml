name: duckdb_casts
input: {kind: parquet, value: data/events.parquet}
tasks:
- engine: duckdb
  stages:
  - type: transformer
    class_name: CastColumn
    params: {inputCol: amount, outputCol: a, dataType: 'DECIMAL(9,1)'}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: date_id, outputCol: b, dataType: bigint}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: day, outputCol: c, dataType: DATE}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: ts, outputCol: d, dataType: TIMESTAMP}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: ts, outputCol: e, dataType: VARCHAR}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: amount, outputCol: f, dataType: BOOLEAN}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: date, outputCol: g, dataType: timestamp with time zone}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: amount, outputCol: h, dataType: REAL}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: amount, outputCol: i, dataType: SMALLINT}
  - type: transformer
    class_name: CastColumn
    params: {inputCol: ts, outputCol: j, dataType: date}
