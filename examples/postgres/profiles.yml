connections:
  shop:
    type: postgresql
    host: ${PGHOST:localhost}
    port: ${PGPORT:5432}
    database: ${PGDATABASE:postgres}
    user: ${PGUSER:postgres}
    password: ${PGPASSWORD:}
