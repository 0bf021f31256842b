apiVersion: v2
name: rehome
description: Plans Kubernetes pod evictions by simulating them first
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
