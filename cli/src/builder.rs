//! Python's `pipeline_builder`, which the binary gives to every PySpark program.

use headrace_plan::{Error, Result, Settings};
use headrace_udf::{Package, package};

use crate::args::JobArgs;
use crate::pyspark;

pub const PACKAGE: Package = package!(
    "pipeline_builder" in "../python": "__init__.py", "_tasks.py", "_yaml.py", "builder.py", "errors.py", "logging.py",
    "models.py", "pipeline.py"
);

/// Runs a YAML pipeline that has Python transforms, as a PySpark program.
pub fn run(request: &serde_json::Value, job: &JobArgs, settings: &Settings) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("headrace-pipeline-").tempdir().map_err(Error::failed)?;
    let program = folder.path().join("medallion.py");
    std::fs::write(folder.path().join("request.json"), request.to_string()).map_err(Error::failed)?;
    std::fs::write(&program, "from pipeline_builder._yaml import main\n\nmain(__file__)\n").map_err(Error::failed)?;
    pyspark::submit(&program, &[], job, settings)
}
