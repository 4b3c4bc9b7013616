# Run it in this folder: headrace submit pipeline.yaml --timeslice '2023-07-*'
tables: tables.yaml
defaults:
  landing:
    read:
      format: json
      location: "landing/{{table}}/{{path_date_format}}"
      filename: "{{table}}-{{filename_date_format}}*.json"
      path_date_format: "%Y/%m/%d"
      filename_date_format: "%Y%m%d"
  raw:
    delta_lake: {location: out/raw, path: "{{database}}/{{table}}"}
