package service;

import org.springframework.data.jpa.repository.JpaRepository;

/** Products through JPA. */
public interface ProductRepository extends JpaRepository<Product, Long> {}
