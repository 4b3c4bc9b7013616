name: spark2_point_in_time_future
input: {kind: parquet, value: data/events.parquet}
tasks:
- engine: spark
  stages:
  - stage_id: s
    transformer_class: PointInTime
    params:
      spine: shop.applications
      app_date: app_date
      feature_date: date_id
      feature_date_format: yyyyMMdd
      how: future
      offset: 3
      length: 10
      col_id: user_id
      spine_col_id: user_id
      join_type: LEFT OUTER JOIN
      keep_cols: [label, b.app_date AS applied]
