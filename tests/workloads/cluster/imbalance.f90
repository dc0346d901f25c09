! As imbalance.c, with the module that -DBINDINGS names.
module solver
contains
  subroutine interior(state)
    real(8), volatile :: state
    do round = 1, 2000000
      state = state * 0.5d0 + 1
    end do
  end subroutine

  subroutine boundary(state)
    real(8), volatile :: state
    do round = 1, 2000000
      state = state * 0.25d0 + 1
    end do
  end subroutine
end module

program imbalance
  use BINDINGS
  use solver
  implicit none
  integer :: rank, size, error, is_done, all
  real(8) :: state = 0, compute = 0, waited = 0, began, computed, ended
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, size, error)
  all = 0
  do while (all == 0)
    call cpu_time(began)
    call interior(state)
    if (rank == size - 1) call boundary(state)
    call cpu_time(computed)
    is_done = merge(1, 0, compute + waited > 3)
    call MPI_Allreduce(is_done, all, 1, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error) ! line 35
    compute = compute + computed - began
    call cpu_time(ended)
    waited = waited + ended - computed
  end do
  print *, rank, compute, waited
  call MPI_Finalize(error)
end program
