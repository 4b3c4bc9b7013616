apiVersion: v2
name: headrace
description: A cluster that runs Spark's batch jobs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
