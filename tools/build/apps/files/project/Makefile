CC = gcc
CFLAGS = -O1 -Wall -Wextra -Werror

sums: main.o hash.o primes.o sort.o
	$(CC) -o $@ $^

main.o hash.o primes.o sort.o: sums.h
