# One section for each module. The `modulefiles` filter makes a file of each.
software_modulefiles: |
  {% macro optional(module, path) %}
  if mode() == "load" and not isFile("{{ path }}") then
      LmodError("{{ module }} is not installed on this cluster. Add `software: {modules: [{{ module }}]}` " ..
          "to the spec, and run `provision up` again.")
  end
  {% endmacro %}
  --- cuda
  whatis("NVIDIA's CUDA toolkit")
  help("nvcc and CUDA's runtime, for code that you compile. PyTorch brings its own.")
  local home = "/usr/local/cuda-" .. myModuleVersion()
  if mode() == "load" and not isDir(home) then
  {% if node.nvidia_cards %}
      LmodMessage("cuda: this node has the driver only, as its spec says `toolkit: none`.")
  {% elif node_gpu_count %}
      LmodMessage("cuda: this node's GPUs are simulated, so it has no nvcc.")
  {% else %}
      LmodMessage("cuda: nvcc is on the GPU nodes. Run `srun --gres=gpu:1 nvcc ...`, or add " ..
          "`software: {modules: [cuda]}` to the spec to have it here too.")
  {% endif %}
  end
  setenv("CUDA_HOME", home)
  setenv("CUDA_PATH", home)
  -- Last, because it may hold an older gcc, and libraries that PyTorch has newer ones of.
  append_path("PATH", home .. "/bin")
  append_path("LIBRARY_PATH", home .. "/lib64")
  --- nccl
  whatis("NVIDIA's collective communication library")
  help("NCCL on the GPU nodes, for code that you compile. PyTorch brings its own.")
  setenv("NCCL_HOME", "/usr")
  setenv("NCCL_ROOT", "/usr")
  --- gcc
  whatis("The system's C and C++ compilers, make and CMake")
  {{ optional("gcc", "/usr/bin/g++") }}
  setenv("CC", "gcc")
  setenv("CXX", "g++")
  --- openmpi
  whatis("Open MPI, built for CUDA")
  help("Start programs with srun or mpiexec.")
  local home = "{{ python_home }}/openmpi"
  {{ optional("openmpi", python_home ~ "/openmpi/built.json") }}
  setenv("MPI_HOME", home)
  setenv("OMPI_CC", "gcc")
  setenv("OMPI_CXX", "g++")
  setenv("OMPI_FC", "gfortran")
  prepend_path("PATH", home .. "/bin")
  prepend_path("LD_LIBRARY_PATH", home .. "/lib")
  prepend_path("PKG_CONFIG_PATH", home .. "/lib/pkgconfig")
  -- A script that asks for GPUs and no tasks has one slot, and still starts a rank for each GPU.
  setenv("OMPI_MCA_rmaps_base_oversubscribe", "1")
  setenv("OMPI_MCA_hwloc_base_binding_policy", "none")
  setenv("OMPI_MCA_opal_warn_on_missing_libcuda", "0")
  setenv("OMPI_MCA_btl", "^openib")
  -- What every PMIx has: Slurm's is of another version.
  setenv("PMIX_MCA_psec", "native")
  setenv("PMIX_MCA_gds", "hash")
  --- mvapich2
  whatis("Open MPI, in place of MVAPICH2")
  {{ optional("mvapich2", python_home ~ "/openmpi/built.json") }}
  if mode() == "load" then
      LmodMessage("mvapich2: this cluster's MPI is Open MPI {{ software_openmpi_version }}. " ..
          "Compile your programs again with its mpicc.")
  end
  load("openmpi")
  --- anaconda3
  whatis("conda, with conda-forge's packages")
  help("`conda create -n NAME` makes an environment in your home, which every node can use.")
  {{ optional("anaconda3", python_home ~ "/anaconda3/built.json") }}
  prepend_path("PATH", "{{ python_home }}/anaconda3/bin")
  --- apptainer
  whatis("Containers without root")
  {{ optional("apptainer", python_home ~ "/apptainer/built.json") }}
  append_path("PATH", "{{ python_home }}/apptainer/bin")
  setenv("APPTAINER_BIND", "{{ (['/scratch', '/reference'] + storage_scratch_paths + storage_reference_paths) | unique | join(',') }}")
  --- horovod
  whatis("Horovod for the default PyTorch, over Open MPI")
  {{ optional("horovod", python_home ~ "/env/horovod-build") }}
  load("machine_learning", "openmpi")
  --- machine_learning
  whatis("Python {{ python_version }} with PyTorch and NumPy")
  help([[
  Python {{ python_version }} with PyTorch {{ python_torch_version }}. `pip install` adds packages to your home.

  For PyTorch in an environment of your own, use the build that matches the nodes' CUDA:
  {% for group, stack in software_gpu_groups.items() %}

    for the {{ group }} nodes (CUDA {{ stack.cuda }}):
      pip install torch=={{ stack.torch }} --index-url {{ mirrors_torch_index.rstrip('/') }}/{{ stack.torch_build }}
  {% else %}

      pip install torch=={{ python_torch_version }} --index-url {{ mirrors_torch_index.rstrip('/') }}/cpu
  {% endfor %}

  With an older Python, leave the version out to get the newest that it can run.
  ]])
  prepend_path("PATH", "{{ python_home }}/env/bin")
  prepend_path("PATH", pathJoin(os.getenv("HOME") or "/", ".local/bin"))
