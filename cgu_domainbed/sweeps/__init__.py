"""Planning and running DomainBed jobs, without importing DomainBed."""
