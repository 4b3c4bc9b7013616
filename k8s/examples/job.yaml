# Submits a Flow to the release `headrace`, and ends as the Flow does. Deleting the Job cancels the Flow.
#   kubectl create configmap headrace-flow --from-file flow.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: headrace-flow
spec:
  # The cluster itself redoes lost work, so a failure would only repeat.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: submit
        image: headrace:0.1.0
        args: [submit, /flow/flow.yaml]
        env:
        - {name: HEADRACE_MASTER, value: "headrace://headrace-scheduler:7177"}
        - {name: HEADRACE_TLS_DIR, value: /ca}
        - name: HEADRACE_TOKEN
          valueFrom:
            secretKeyRef: {name: headrace-token, key: token}
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 256Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: flow, mountPath: /flow}
        - {name: ca, mountPath: /ca}
      volumes:
      - name: flow
        configMap: {name: headrace-flow}
      - name: ca
        configMap: {name: headrace-ca}
