# This job has outlived its image's layout. `rankdoctor lint` finds that from the Dockerfile in the directory above.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: bandwidth
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: registry.example.org/team/bench:3
            env:
            - name: PATH
              value: $PATH:/usr/bin
            - name: LD_LIBRARY_PATH
              value: "/opt/nccl/lib:/opt/fabric/efa/lib:/opt/aws-ofi-nccl/install/lib:/opt/fabric/ofi-nccl/lib/x86_64-linux-gnu:$LD_LIBRARY_PATH"
            command:
            - /opt/fabric/mpi/bin/mpirun
            - --allow-run-as-root
            - -np
            - "16"
            - -x
            - PATH
            - -x
            - LD_LIBRARY_PATH
            - -x
            - NCCL_TUNER_PLUGIN=/opt/aws-ofi-nccl/install/lib/libnccl-ofi-tuner.so
            - /opt/bench/all_reduce
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: worker
            image: registry.example.org/team/bench:3
            resources:
              limits:
                nvidia.com/gpu: 8
            volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          volumes:
          - name: shm
            emptyDir: {medium: Memory}
