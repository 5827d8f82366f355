# Folders or files on the computer that runs Ansible, by their name under /reference.
storage_reference: {}

# Under /home, so that they are shared, and kept, with it.
storage_scratch_folder: /home/.scratch
storage_reference_folder: /home/.reference
