//! The table, in a target's schema, that tells how far the target has got with a project's incremental sources.

use headrace_plan::Result;

use crate::connection::Connection;
use crate::name::TableName;
use crate::session::Session;

const TABLE: &str = "_headrace_marks_v1";

fn beside(target: &TableName) -> Result<String> {
    TableName { schema: target.schema.clone(), table: TABLE.to_owned() }.quoted()
}

/// `None` if the table does not exist.
async fn may_use(session: &Session, marks: &str) -> Result<Option<bool>> {
    let sql = "SELECT bool_and(has_table_privilege(to_regclass($1), needed)) \
               FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) AS needed";
    Ok(session.row(sql, &[&marks]).await?.get(0))
}

/// The marks that `node` last wrote to `target`.
pub async fn read_marks(connection: &Connection, target: &TableName, node: &str) -> Result<Option<String>> {
    let (session, marks) = (Session::open(connection).await?, beside(target)?);
    session.begin("READ ONLY", "UTC").await?;
    let mut found = None;
    if may_use(&session, &marks).await? == Some(true) {
        let sql = format!("SELECT marks FROM {marks} WHERE target = to_regclass($1) AND node = $2");
        found = session.rows(&sql, &[&target.quoted()?, &node]).await?.pop().map(|row| row.get(0));
    }
    session.close().await;
    Ok(found)
}

/// A user who may not keep marks goes without, since the modes that take increments can repeat them harmlessly.
pub(super) async fn write_marks(session: &Session, target: &TableName, node: &str, text: &str) -> Result<()> {
    let marks = beside(target)?;
    let may_write = match may_use(session, &marks).await? {
        Some(may_write) => may_write,
        None if session.row("SELECT has_schema_privilege($1::text, 'CREATE')", &[&target.schema]).await?.get(0) => {
            super::lock(session, target.schema.as_deref().unwrap_or_default()).await?;
            let columns = "target regclass, node text, marks text NOT NULL, PRIMARY KEY (target, node)";
            session.run(&format!("CREATE TABLE IF NOT EXISTS {marks} ({columns})")).await.map(|()| true)?
        }
        None => false,
    };
    if may_write {
        let sql = format!(
            "INSERT INTO {marks} VALUES (to_regclass($1), $2, $3) ON CONFLICT (target, node) DO UPDATE SET marks = $3"
        );
        session.rows(&sql, &[&target.quoted()?, &node, &text]).await?;
    }
    Ok(())
}
