version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # The services are Planner, History, Clusters and Executor.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
