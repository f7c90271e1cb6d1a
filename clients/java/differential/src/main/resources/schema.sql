create table if not exists product (id bigint primary key, name varchar(100) not null);
create table if not exists product_tags (product_id bigint not null, tags varchar(100) not null, key (product_id));
create table if not exists basket (id bigint auto_increment primary key, next_id bigint, note text);
