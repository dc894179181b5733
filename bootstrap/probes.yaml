# The chart first probes these after 10 s and then every 10 s, which holds up each install and restart by up to 20 s.
# These settings find a pod ready within a second, and still bear 30 s of failures.
controller:
  readinessProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 30}
repoServer:
  readinessProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 30}
server:
  readinessProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 30}
