# Runs one Flow in one pod, with the embedded engine.
apiVersion: batch/v1
kind: Job
metadata:
  name: headrace-embedded
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: headrace
        image: headrace:0.1.0
        args: [submit, /flow/flow.yaml, --conf, spark.local.dir=/scratch]
        envFrom:
        - secretRef: {name: headrace-store, optional: true}
        resources:
          limits: {cpu: "4", memory: 8Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: flow, mountPath: /flow}
        - {name: scratch, mountPath: /scratch}
      volumes:
      - name: flow
        configMap: {name: headrace-flow}
      - name: scratch
        emptyDir: {}
